# The defaults are those of pigi.index.IndexSettings.
defaults:
  - schema
