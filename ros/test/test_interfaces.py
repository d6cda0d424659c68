"""The interface package builds into types that carry the protocol's fields, in its order."""

import pytest
from cx_rl_interfaces import action, msg, srv
from rclpy.serialization import deserialize_message, serialize_message

SCHEMAS = "param_counts param_names param_types"


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (srv.GetObservablePredicates.Response, f"predicate_names {SCHEMAS}"),
        (srv.GetObservableActions.Response, f"action_names {SCHEMAS}"),
        (srv.GetActionListRobot.Response, "actions action_ids"),
        (srv.GetEpisodeEnd.Response, "episode_end reward"),
        (
            srv.GetStatus.Response,
            "mode current_episode current_episode_step total_steps model_loaded",
        ),
        (srv.ExecActionSelection.Request, "observations actions action_ids"),
        (action.GetFreeRobot.Result, "success robot"),
        (action.ActionSelection.Result, "action_id reward info"),
    ],
)
def test_fields_keep_the_order_of_the_wire(kind, fields):
    assert list(kind.get_fields_and_field_types()) == fields.split()


def test_a_request_survives_serialisation():
    request = srv.ExecActionSelection.Request(
        observations=[msg.Observation(name="on", params=["a", "b"])],
        actions=[msg.Action(name="pickup", params=["a"])],
        action_ids=["7"],
    )
    assert deserialize_message(serialize_message(request), type(request)) == request
