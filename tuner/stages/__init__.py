"""The order in which `tune` attempts transforms, and their options. Nothing here measures."""
