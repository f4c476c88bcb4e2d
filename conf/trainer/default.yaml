# The defaults are those of pigi.settings.TrainerSettings.
defaults:
  - schema
