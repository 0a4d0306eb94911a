"""A made-up log of a shop's agent. It looks an order up, and then refunds it or asks again."""

import json
import random

from support.conversations import openai

NAMES = ["Ilse", "Tomaso", "Wanjiru", "Bao", "Henrike", "Osei", "Marit", "Kenji"]


def customer(number):
    rng, name = random.Random(number), NAMES[number % len(NAMES)]
    return {
        "ref": "".join(rng.choices("BCDFGHJKLMNP", k=7)),
        "first_name": name,
        "contact": f"{name.lower()}{number}@example.org",
        "dob": f"19{50 + number % 40}-03-1{number % 9}",
        "wallet": f"card_{rng.randrange(10**6, 10**7)}",
        "line": f"+44 20 7946 0{100 + number}",
    }


def conversation(number):
    own = customer(number)
    asked = f"I want my {20 + number} euros back for {own['ref']}. Call me on {own['line']}."
    find = ("find_order", {"ref": own["ref"]})
    if number % 3 == 0:
        return openai([(asked, [(*find, "[]")], f"I cannot find {own['ref']}. Is it right?")])
    order = json.dumps(own | {"status": "delivered", "price": 42.5, "notes": "fragile " * 200})
    refund = ("refund", {"to": own["wallet"], "amount": 42.5, "reason": "unwanted"}, "sent")
    said = f"{own['first_name']}, born March 1{number % 9}, {own['dob'][:4]}: 42.5 is on its way."
    return openai([(asked, [(*find, order)], "")])[:-1] + openai([("", [refund], said)])[1:]


def shop_log(count=30):
    return [{"id": f"talk{n}", "messages": conversation(n)} for n in range(count)]


def private_values(count=30):
    own = [customer(number) for number in range(count)]
    return {*(value for one in own for value in one.values()), "born March"}
