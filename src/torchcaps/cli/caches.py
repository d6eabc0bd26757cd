"""A read-only home, as in many containers, is no reason for a warning from every command."""

import logging
import os


def quiet_matplotlib_fallback() -> None:
    """It moves to a temporary folder by itself. Only a MPLCONFIGDIR that fails is worth a word."""
    if not os.environ.get("MPLCONFIGDIR"):
        logging.getLogger("matplotlib").addFilter(_is_not_about_folders)


def _is_not_about_folders(record: logging.LogRecord) -> bool:
    return record.funcName != "_get_config_or_cache_dir"
