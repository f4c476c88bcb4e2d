"""The NumPy encoder of each ``model.kind``."""

from pigi.embedding.custom import CustomEncoder
from pigi.embedding.encoder import Encoder
from pigi.embedding.paper import PaperEncoder

type AnyEncoder = Encoder | PaperEncoder | CustomEncoder

ENCODER_TYPES: dict[str, type[AnyEncoder]] = {"pigi": Encoder, "paper": PaperEncoder, "custom": CustomEncoder}
