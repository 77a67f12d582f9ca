MARKUP = '<img src=x onerror="alert(1)"> & ' + "long" * 40
FORMULA = '=HYPERLINK("x"), café\nsecond line'
SPARE = "The lift was broken all week."

REAL = [
    {"id": 1, "body": "We loved the quiet room.", "stars": 5, "topic": "hotels"},
    {"id": 2, "body": MARKUP, "stars": 5, "topic": "hotels"},
    {"id": 3, "body": "The plot made no sense.", "stars": 1, "topic": "films"},
    {"id": 4, "body": "A film to see twice.", "stars": 5, "topic": "films"},
    {"id": 5, "body": "This row has no stars.", "stars": None, "topic": "films"},
]
WRITTEN = [
    {"id": None, "body": body, "stars": 1, "topic": topic, "generated": True}
    for body, topic in [
        (FORMULA, "hotels"),
        (MARKUP + "!", "hotels"),
        ("The bed was as hard as stone.", "hotels"),
        ("I fell asleep in the first act.", "films"),
    ]
]


def decide(session, number, action, text=None):
    view = session.view(number)
    return session.decide(view["key"], action, view["text"] if text is None else text)


def statuses(session):
    return [row["status"] for row in session.view()["listed"]]
