# The defaults are those of pigi.settings.QNBNSettings.
defaults:
  - schema
