"""Labels that distinguish our variants of PI-IGI from the model that the paper describes."""

from dataclasses import replace

from pigi.settings import Settings

DEFAULT_LABEL, LITERAL_LABEL = "PI-IGI (our default model)", "PI-IGI (the paper's literal model)"


def get_variant_label(settings: Settings) -> str:
    """Return the label of the model that ``settings`` describe. The dimension and the trainer do not affect it."""
    defaults = Settings()
    match settings.model.kind == "paper", settings.qnbn.literal:
        case True, True:
            return LITERAL_LABEL
        case True, False:
            return "PI-IGI (the paper's literal embedding, our QNBN)"
        case False, True:
            return "PI-IGI (our embedding, the paper's literal QNBN)"
    model = replace(settings.model, dim=defaults.model.dim)
    is_default = (model, settings.index, settings.qnbn) == (defaults.model, defaults.index, defaults.qnbn)
    return DEFAULT_LABEL if is_default else "PI-IGI (our model, modified settings)"
