import sqlite3

import pytest

from asfosda import AsfosdaError
from asfosda.campaign.pacs.cohort import listed_uids
from asfosda.store import files
from asfosda.store.database import SCHEMA_VERSION, Database
from asfosda.store.settings import Settings, validated


def settings(**values):
    return validated(Settings, {"source": "model", "labels": "liver"} | values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"colour": "red"}, "Unknown setting 'colour'"),
        ({"labels": "liver,Liver"}, "duplicate class name: 'liver' and 'Liver'"),
        ({"labels": "left kidney,left_kidney"}, "duplicate class name"),
        ({"labels": "background,liver"}, "always value 0"),
        ({"labels": "liver,,spleen"}, "empty class name"),
        ({"budget": "0"}, "'budget' cannot be '0'"),
        ({"budget": "101%"}, "'budget' cannot be '101%'"),
        ({"budget": "0.05"}, "such as 5%"),
        ({"recipe": "best"}, "'default' or 'paper'"),
        ({"steps": "0"}, "'steps' cannot be '0'"),
        ({"device": "tpu"}, "'device' cannot be 'tpu'"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(AsfosdaError, match=message):
        settings(**values)


def test_settings_are_read_as_people_type_them():
    typed = settings(labels=" liver, left kidney ,", seed="7", budget="10 %", trust_local="False", hosts="A.example, b")
    assert (typed.labels, typed.seed, typed.budget) == (("liver", "left kidney"), 7, "10%")
    assert (typed.trust_local, typed.hosts) == (False, ("a.example", "b"))


@pytest.mark.parametrize(("budget", "pool", "labels"), [("5%", 114, 6), ("5%", 100, 5), ("7%", 100, 7), (3, 2, 3)])
def test_budget(budget, pool, labels):
    assert settings(budget=budget).budget_of(pool) == labels


def test_a_failed_transaction_leaves_nothing(tmp_path):
    db = Database(tmp_path / "db")
    db.set("kept", 3)
    with pytest.raises(KeyError), db.transaction():
        db.set("kept", 4)
        raise KeyError
    assert db.get("kept") == 3


def test_a_database_from_a_later_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "db").execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    with pytest.raises(AsfosdaError, match="Upgrade"):
        Database(tmp_path / "db")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "label.nii.gz"
    path.write_text("old")
    with pytest.raises(OSError), files.atomic(path) as temporary:
        temporary.write_text("half")
        raise OSError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("text", ["1.2.3\n1.2.4", '\ufeff"Series Instance UID"\r\n"1.2.3"\r\n1.2.4 # x\r\n1.2.3;'])
def test_a_list_of_series_is_read_as_people_save_it(tmp_path, text):
    (file := tmp_path / "series.csv").write_text(text, encoding="utf-8", newline="")
    assert listed_uids(str(file)) == ["1.2.3", "1.2.4"]
