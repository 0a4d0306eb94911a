"""Every method, by the name it has in `--methods` and in reports."""

from shotpick_training.evaluation.methods import (
    actrl,
    coverage,
    datamodel,
    ease,
    greedy,
    learned_retrieval,
    ordering,
    policy,
    retrieval,
)
from shotpick_training.evaluation.methods.base import Method

CHEAP: dict[str, type[Method]] = {
    "policy": policy.PolicyPicks,
    "knn": retrieval.Knn,
    "knn-tuned": retrieval.TunedKnn,
    "knn-probe": retrieval.ProbeKnn,
    "mmr": retrieval.Mmr,
    "bm25": retrieval.Bm25,
    "set-bm25": coverage.SetBm25,
    "set-bsr": coverage.SetBsr,
    "random": retrieval.Random,
    "zero-shot": retrieval.ZeroShot,
    "constant": retrieval.Constant,
    "policy-shuffled": policy.Shuffled,
    "policy-fixed": policy.FixedLength,
    "policy-majority": policy.Majority,
}
METHODS: dict[str, type[Method]] = {
    **CHEAP,
    "max-entropy": greedy.MaxEntropy,
    "re-ordering": ordering.ReOrdering,
    "greedy-oracle": greedy.GreedyOracle,
    "globale": ordering.GlobalE,
    "locale": ordering.LocalE,
    "mdl": ordering.Mdl,
    "topk+locale": ordering.TopKLocalE,
    "topk+mdl": ordering.TopKMdl,
    "datamodel": datamodel.DataModel,
    "datamodel+topk+mdl": datamodel.DataModelTopKMdl,
    "epr": learned_retrieval.Epr,
    "ceil": learned_retrieval.Ceil,
    "actrl": actrl.ActRl,
    "ease": ease.Ease,
    "contriever": retrieval.Contriever,
}

__all__ = ["CHEAP", "METHODS", "Method"]
