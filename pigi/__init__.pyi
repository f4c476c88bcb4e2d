from .errors import InputError as InputError
from .index import GraphIndex as GraphIndex
from .recommender import Recommender as Recommender
