"""A network without its final ArgMax or Softmax."""

from __future__ import annotations

from functools import lru_cache

from reqward.policy.file import Policy
from reqward.policy.proto import messages
from reqward.policy.wiring import Wiring

_HEADS = ("ArgMax", "Softmax", "LogSoftmax", "Sub")  # the last subtracts logsumexp


@lru_cache(maxsize=4)
def scores(policy: Policy) -> Policy:
    """Return the same graph, cut off before its head, so that onnxruntime shows the scores."""
    if not policy.network.head:
        return policy
    model = messages.ModelProto.FromString(policy.content)
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    [name] = policy.chosen
    while makers[name].op_type not in _HEADS:
        name = makers[name].input[0]
    name = makers[name].input[0]
    del graph.output[:]
    graph.output.add().name = name
    wiring = Wiring(order=policy.wiring.order)
    return scores(Policy(model.SerializeToString(), policy.path, policy.origin, wiring))
