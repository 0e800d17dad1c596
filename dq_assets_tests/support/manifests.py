"""A manifest set of parts that are made of other parts."""

import json

PART = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "name": {"type": "string"},
        "made_of": {"type": "array", "items": {"type": "string", "x-reference": True}},
    },
}


def declare_parts(lab):
    (lab.folder / "schemas").mkdir()
    (lab.folder / "schemas/part.json").write_text(json.dumps(PART))
    lab.declare("manifests", "wells", path="inbox/wells/*", schemas="schemas")


def send(lab, manifest, day=0):
    lab.drop(f"{len([*lab.folder.glob('inbox/wells/*')])}.json", json.dumps(manifest), "wells")
    [ingested] = lab.ingest(day)
    return ingested


def landed(lab):
    if not lab.columns("wells"):
        return {}
    return {
        id_: (n, json.loads(body))
        for id_, n, body in lab.sql("SELECT id, version, record FROM wells")
    }


def part(id_, *made_of, name="bolt"):
    return {"id": id_, "kind": "part", "name": name, "made_of": list(made_of)}
