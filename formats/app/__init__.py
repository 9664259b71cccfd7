"""The TOML file that describes an app. See docs/apps.md."""

from roost.formats.app.loading import AppFile, load

__all__ = ["AppFile", "load"]
