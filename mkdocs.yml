# `make docs` builds the site into build/site. scripts/docs_site.py adds the pages that are generated.
site_name: torchcaps
site_dir: build/site
strict: true
use_directory_urls: false  # So that the folder can be read without a server.
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from elsewhere.
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As on GitHub.
hooks: [scripts/docs_site.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/docs_site.py]
            filters: ["!^_", "!^extra_repr$"]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
