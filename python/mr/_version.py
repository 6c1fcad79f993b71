"""The release, which `mr-client` must share."""

VERSION = "0.4.0"
