from mctg.filling.review.decisions import Change, Decisions
from mctg.filling.review.view import View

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


def states(session):
    return list(Decisions(session.written).states.values())


def decide(session, number, action, text=None, labels=None, seen=None):
    """The row's state afterwards. `seen` is the state that the person was shown."""
    seen = seen or states(session)[number]
    change = Change(row=seen.row.key, version=seen.version, action=action, text=text, labels=labels)
    session.decide([change])
    return states(session)[number]


def undo(session):
    decisions = Decisions(session.written)
    return decisions.undo(decisions.last_batch)


def statuses(session):
    return [state.status for state in states(session)]


def view(session, cell=None):
    return View(session, Decisions(session.written)).to_json(cell)
