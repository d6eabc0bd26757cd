"""From the bytes of one file to rows, pixels, samples or voxels. Nothing here knows of folders."""
