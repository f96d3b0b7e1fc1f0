"""Rocket's five workloads. At scale 1, their payloads have the paper's sizes."""

from .base import Workload
from .boosted_trees import BoostedTrees
from .classifiers import MobileNet, VisionTransformer
from .pagerank import PageRank
from .vector_search import VectorSearch

WORKLOADS: dict[str, type[Workload]] = {
    kind.name: kind for kind in (MobileNet, BoostedTrees, PageRank, VectorSearch, VisionTransformer)
}
