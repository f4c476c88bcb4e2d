# The defaults are those of pigi.settings.ModelSettings.
defaults:
  - schema
