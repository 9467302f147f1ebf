"""Camtrap DP, Wildlife Insights, Darwin Core and iNaturalist."""

import json

import pytest

from data_prep.common.errors import UserError
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Source
from tests.builders import blotches, coco, jpeg, loaded, put, table, zipped

OBSERVATIONS = (
    "deploymentID,mediaID,eventID,eventStart,eventEnd,observationLevel,observationType,scientificName,"
    "classificationMethod,bboxX,bboxY,bboxWidth,bboxHeight"
)


def by_file(path, **source):
    return {record.file: record for record in read_labels(Source(path, **source)).records}


def camtrap_package():
    def own(media, kind, name="", method="human", box=("", "", "", "")):
        return "d1", media, "", "", "", "media", kind, name, method, *box

    def event(name, first, last, kind, species):
        window = (f"2024-05-01T10:{clock}Z" for clock in (first, last))
        return "d1", "", name, *window, "event", kind, species, "human", "", "", "", ""

    minutes = {"a": "00:00", "b": "00:05", "c": "00:09", "d": "30:00", "e": "40:00", "f": "50:00", "g": "55:00"}
    media = [
        (name, "d1", f"2024-05-01T12:{at}+02:00", f"media/{name}.jpg", "image/jpeg") for name, at in minutes.items()
    ]
    media += [("h", "d2", "2024-05-01T12:00:01+02:00", "media/h.jpg", ""), ("v", "d2", "", "media/v", "video/mp4")]
    return {
        "datapackage.json": json.dumps(
            {
                "resources": [{"name": "media", "path": "tables/media.csv"}],
                "licenses": [{"name": "CC0-1.0", "scope": "data"}, {"name": "CC-BY-4.0", "scope": "media"}],
                "taxonomic": [{"scientificName": "Ardea", "taxonRank": "genus", "vernacularNames": {"eng": "herons"}}],
            }
        ),
        "deployments.csv": table("deploymentID,locationID", ("d1", "marsh"), ("d2", "")),
        "tables/media.csv": table("mediaID,deploymentID,timestamp,filePath,fileMediatype", *media),
        "observations.csv": table(
            OBSERVATIONS,
            event("e1", "00:00", "00:09", "animal", "Vulpes vulpes"),
            event("e2", "55:00", "55:00", "human", ""),
            own("a", "unclassified"),
            own("b", "blank"),
            own("c", "animal", "Meles meles", "machine", ("0,25", "0,5", "0,5", "0,25")),
            own("d", "unclassified"),
            own("e", "animal", "Ardea", "machine"),
            own("f", "animal", "Ardea", box=(0.5, 0.5, "", "")),
            own("g", "blank"),
        ),
    } | {f"media/{name}.jpg": jpeg(blotches(number)) for number, name in enumerate("abcdefgh")}


@pytest.mark.parametrize("given", ["export", "export/datapackage.json", "flat.zip", "wrapped.zip"])
def test_camtrap_dp_gives_labels_sites_and_bursts(tmp_path, given):
    members = camtrap_package()
    for name, content in members.items():
        put(tmp_path / "export" / name, content)
    zipped(tmp_path / "flat.zip", members)
    zipped(tmp_path / "wrapped.zip", {"x\\" + name.replace("/", "\\"): content for name, content in members.items()})
    corpus = loaded(tmp_path, Source(tmp_path / given))
    a, b, c, d, e, f, h = corpus.records
    assert (a.labels, a.label_level, a.site, a.sequence) == (("Vulpes vulpes",), "sequence", "marsh", "e1")
    assert (b.labels, b.label_level, b.licence) == (("blank",), "image", "CC-BY-4.0")
    assert (c.labels, c.boxes[0].rect, c.boxes[0].label) == (("Vulpes vulpes",), (0.25, 0.5, 0.5, 0.25), None)
    assert d.labels == e.labels == h.labels == () and h.site == "d2"
    assert (f.labels, f.boxes, corpus.taxa["ardea"]) == (("Ardea",), (), {"genus": "Ardea", "common_name": "herons"})
    assert {item.file: item.reason for item in corpus.skipped} == {"media/g.jpg": "shows a person", "media/v": "video"}


def test_camtrap_dp_times_with_and_without_zones_are_not_compared(tmp_path):
    members = camtrap_package()
    members["tables/media.csv"] = members["tables/media.csv"].replace("+02:00", "")
    with pytest.raises(UserError, match="time zone"):
        by_file(zipped(tmp_path / "export.zip", members))


def test_camtrap_dp_0_1_6_joins_on_sequences(tmp_path):
    put(tmp_path / "datapackage.json", {"profile": "https://example.org/camtrap-dp/0.1.6/camtrap-dp-profile.json"})
    put(tmp_path / "deployments.csv", table("deploymentID,locationID", ("d", "marsh")))
    media = [
        (name, "d", sequence, f"https://example.org/{name}", f"{name}.JPG") for name, sequence in ("as", "bs", "ct")
    ]
    put(tmp_path / "media.csv", table("mediaID,deploymentID,sequenceID,filePath,fileName", *media))
    rows = ("d", "s", "NA", "animal", "Sus scrofa"), ("d", "t", "NA", "blank", "NA")
    put(tmp_path / "observations.csv", table("deploymentID,sequenceID,mediaID,observationType,scientificName", *rows))
    records = by_file(tmp_path).values()
    assert [(record.labels[0], record.sequence) for record in records] == [("Sus scrofa", "s")] * 2 + [("blank", "t")]
    assert all(record.url == record.file for record in records)

    put(tmp_path / "mine/d/a.JPG", blotches(0))
    assert [record.url for record in by_file(tmp_path, images=tmp_path / "mine").values()].count(None) == 1
    (tmp_path / "media.csv").unlink()
    with pytest.raises(UserError, match="media table is missing"):
        by_file(tmp_path)


IDENTIFICATION = "is_blank,identified_by,wi_taxon_id,class,genus,species,common_name"
FOX = 0, "A reviewer", 1, "Mammalia", "Vulpes", "vulpes", "Red Fox"


def test_a_wildlife_insights_image_project_labels_each_image(tmp_path):
    box = '{"{\\"detectionBox\\":[0.25,0.5,0.75,0.625]}"}'
    rows = [
        ("a", box, *FOX),
        ("a", box, 0, "A reviewer", 2, "Aves", "", "", "Bird"),
        ("b", "", 0, "A reviewer", 3, "", "", "", "Blank"),
        ("c", "", 0, "Computer Vision", *FOX[2:]),
        ("d", "", 0, "A reviewer", 4, "Mammalia", "Homo", "sapiens", "Researcher"),
        ("e", "", 0, "A reviewer", 5, *["No CV Result"] * 4),
    ]
    rows = [("d1", f"gs://bucket/deployment/7/{name}.jpg", f"{name.upper()}.JPG", *rest) for name, *rest in rows]
    put(tmp_path / "images.csv", table(f"deployment_id,location,filename,bounding_boxes,{IDENTIFICATION}", *rows))
    put(tmp_path / "deployments.csv", table("deployment_id,placename", ("d1", "ridge")))
    for name in "ABCDE":
        put(tmp_path / "images/d1" / f"{name}.JPG", blotches(ord(name)))
    corpus = loaded(tmp_path, Source(tmp_path))
    a, b, c, e = corpus.records
    assert (a.site, a.labels, [box.rect for box in a.boxes]) == (
        "ridge",
        ("Bird", "Red Fox"),
        [(0.5, 0.25, 0.125, 0.5)],
    )
    assert (b.labels, c.labels, e.labels) == (("blank",), (), ())
    assert [(item.file, item.reason) for item in corpus.skipped] == [("d1/D.JPG", "shows a person")]
    assert corpus.taxa["red fox"].items() >= {"kingdom": "Animalia", "genus": "Vulpes", "species": "vulpes"}.items()


def test_a_wildlife_insights_sequence_project_labels_each_burst(tmp_path):
    put(tmp_path / "deployments.csv", table("deployment_id,placename", ("d1", "ridge")))
    put(tmp_path / "sequences.csv", table(f"deployment_id,sequence_id,{IDENTIFICATION}", ("d1", 9, *FOX)))
    with pytest.raises(UserError, match=r"lacks its images table.*1 sequences at 1 sites"):
        by_file(tmp_path)
    rows = [("d1", sequence, f"gs://bucket/{name}.jpg") for name, sequence in zip("abc", (9, 9, 10), strict=True)]
    put(tmp_path / "images_2001.csv", table("deployment_id,sequence_id,location", *rows))
    for given in ("", "sequences.csv", "deployments.csv"):
        a, b, c = by_file(tmp_path / given).values()
        assert (a.labels, a.label_level, a.sequence, b.labels, c.labels) == (
            ("Red Fox",),
            "sequence",
            "9",
            a.labels,
            (),
        )


def test_a_gbif_download_is_not_quoted(tmp_path):
    occurrences = [
        "gbifID\toccurrenceRemarks\tbasisOfRecord\tscientificName\tspecies\tlicense",
        '1\t"seen at dusk\tHUMAN_OBSERVATION\tCanis vulpes Linnaeus, 1758\tVulpes vulpes\tCC0_1_0',
        "2\t\tPRESERVED_SPECIMEN\tMeles meles\tMeles meles\t",
        "3\t\tHUMAN_OBSERVATION\tMeles meles\tMeles meles\t",
    ]
    media = [(1, "StillImage", "https://x/a"), (1, "Sound", "https://x/b"), (2, "StillImage", "https://x/c")]
    members = {
        "occurrence.txt": "\n".join(occurrences),
        "multimedia.txt": table("gbifID,type,identifier", *media, delimiter="\t"),
    }
    a, b, c = by_file(zipped(tmp_path / "0001.zip", members)).values()
    assert (a.labels, a.url, a.observation, a.licence, a.skip) == (
        ("Vulpes vulpes",),
        "https://x/a",
        "1",
        "CC0_1_0",
        None,
    )
    assert (b.skip, c.skip, c.labels) == ("sound", "specimen", ())
    with pytest.raises(UserError, match="Darwin Core Archive"):
        by_file(put(tmp_path / "simple.csv", members["occurrence.txt"]))


def test_inaturalist_csv_gives_labels_licences_and_credits(tmp_path):
    rows = [
        (1, "https://x/1.jpg", "https://x/page", "Vulpes vulpes crucigera", "research", "false", "CC-BY", 77),
        (2, "https://x/2.jpg", "", "Vulpes vulpes", "casual", "true", "", 77),
        (3, "https://x/3.jpg", "", "Canidae", "needs_id", "false", "", 77),
        (4, "", "https://x/page", "Vulpes vulpes", "research", "false", "", 77),
    ]
    header = "id,image_url,url,scientific_name,quality_grade,captive_cultivated,license,user_id"
    listing = read_labels(Source(put(tmp_path / "observations.csv", table(header, *rows))))
    first = listing.records[0]
    assert (listing.format, first.labels, first.licence, first.credit) == (
        "inaturalist",
        ("Vulpes vulpes",),
        "CC-BY",
        "77",
    )
    assert [record.skip for record in listing.records] == [None, "captive", "not research grade", "no address"]


def test_inaturalist_competition_json_gives_taxa_and_licences(tmp_path):
    content = coco([{"file_name": "val/a.jpg", "license": 1, "rights_holder": "someone", "animals": ["Vulpes vulpes"]}])
    content["categories"][0] |= {"kingdom": "Animalia", "genus": "Vulpes", "specific_epithet": "vulpes"}
    content["licenses"] = [{"id": 1, "name": "CC BY"}]
    listing = read_labels(Source(zipped(tmp_path / "val.json.zip", {"val.json": json.dumps(content)})))
    assert (listing.format, listing.records[0].licence, listing.records[0].credit) == (
        "inaturalist-json",
        "CC BY",
        "someone",
    )
    assert listing.taxa == {"Vulpes vulpes": {"kingdom": "Animalia", "genus": "Vulpes", "species": "vulpes"}}


def test_detections_made_on_the_cameras_own_files_join_an_export(tmp_path):
    row = "d1", "gs://bucket/deployment/7/f00.jpg", "IMG_1.JPG", *FOX
    put(tmp_path / "images.csv", table(f"deployment_id,location,filename,{IDENTIFICATION}", row))
    put(tmp_path / "deployment/7/f00.jpg", blotches(0))
    found = [{"category": "1", "label": "animal", "conf": 0.9, "bbox": [0.25, 0.25, 0.5, 0.5]}]
    path = put(tmp_path / "speciesnet.json", {"predictions": [{"filepath": "E:\\d1\\IMG_1.JPG", "detections": found}]})
    (record,) = loaded(tmp_path, Source(tmp_path / "images.csv", detections=path)).records
    assert record.boxes[0].rect == (0.25, 0.25, 0.5, 0.5)
