"""Learns from an agent's log, and prints a new request with the episode that it gets."""

from shotpick import Selector


def looked_up(order: str, result: str) -> list[dict]:
    function = {"name": "find_order", "arguments": f'{{"order_id": "{order}"}}'}
    return [
        {"role": "user", "content": f"Where is my order {order}?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": result},
    ]


log = [
    {"messages": [*looked_up(order, result), {"role": "assistant", "content": reply}]}
    for order, result, reply in [
        ("K77341", '{"status": "shipped"}', "K77341 is on its way."),
        ("M20918", "Error: no such order", "I cannot find M20918. Could you check the number?"),
    ]
]
asked = [{"role": "user", "content": "Where is my order Z55102?"}]
print(Selector.from_examples(log).select(asked).messages[0]["content"])
