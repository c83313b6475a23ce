"""The paper's five datasets, as small look-alikes served on loopback."""

import hashlib
import pickle
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gdown
import numpy as np
import pytest
from commands import acmap, refusal, results_in, run, set_flags
from tiny import picture, write_dataset, zip_folder

from acmap.datasets.catalogue import CATALOGUE
from acmap.datasets.sources import open_dataset

INSIDE = {
    "cub": "cub/",
    "imagenet-r": "",
    "imagenet-a": "imagenet-a/",
    "vtab": "vtab/",
    "omnibenchmark": "omnibenchmark/",
}
CLASSES = {"cifar100": 35, "cub": 20, "imagenet-r": 20, "imagenet-a": 40, "vtab": 20, "omnibenchmark": 4}


def write_cifar(folder, classes):
    folder.mkdir(parents=True)
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": [f"name{c}" for c in range(classes)]}, 2))
    for split, numbers in (("train", range(3)), ("test", range(3, 4))):
        pairs = [(label, number) for number in numbers for label in range(classes)]
        data = np.stack([np.asarray(picture(*pair, side=32)).transpose(2, 0, 1).flatten() for pair in pairs])
        (folder / split).write_bytes(pickle.dumps({"data": data, "fine_labels": [label for label, _ in pairs]}, 2))
    return folder


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    home = tmp_path_factory.mktemp("archives")
    cifar = write_cifar(home / "cifar-100-python", CLASSES["cifar100"])
    shutil.make_archive(str(cifar), "gztar", home, cifar.name)
    for name, inside in INSIDE.items():
        folder = write_dataset(home / name, [str(10 + c) for c in range(CLASSES[name])], train=3, test=1)
        zip_folder(folder, home / CATALOGUE[name].archive, inside)
    (home / "cub" / "README").write_bytes(np.random.default_rng(0).bytes(3_000_000))  # Several chunks long.
    zip_folder(home / "cub", home / "cub.zip", "cub/")
    return home


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, (self.server.folder / self.path[1:]).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        start *= server.fault != "no ranges"
        server.starts.append(start)
        body = {"page": b"<!DOCTYPE html><p>Quota exceeded", "other": body + b"x"}.get(server.fault, body)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start : len(body) // 2 if server.fault == "drop" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(archives, tmp_path, monkeypatch):
    """Every dataset's address points at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.folder, served.fault, served.starts = archives, None, []
        served.handle_error = lambda *_: None  # A client may hang up early.
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        (tmp_path / "data").mkdir()
        with (tmp_path / "data" / "sources.toml").open("w") as file:
            for name, entry in ((name, CATALOGUE[name]) for name in CLASSES):
                md5 = hashlib.md5((archives / entry.archive).read_bytes()).hexdigest()
                print(
                    f'[{name}]\nurl = "http://127.0.0.1:{served.server_port}/{entry.archive}"\nmd5 = "{md5}"', file=file
                )
        monkeypatch.setenv("ACMAP_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        served.shutdown()


def test_the_paper_suite_runs_from_downloads_to_a_report(server, backbone):
    shrunk = ["--backbone", backbone, "--seed", "1993", *set_flags(epochs=1)]
    assert acmap("sweep", "paper", *shrunk, "--json").json["runs"] == 45
    results = results_in("out/paper")
    assert {result["dataset"]["name"]: len(result["class_order"]) for result in results} | {
        "omnibenchmark": 4
    } == CLASSES
    assert not any(result["dataset"]["standard"] or result["as_published"] for result in results)
    report = Path("out/paper/report")
    assert (report / "tables/accuracy.md").read_text().count("(not standard)") >= 10
    tables = {"main", "settings", "confusions"}
    tables |= {"accuracy", "inference-time", "ablation-ir-cm", "ablation-early-stop", "cost", "paired", "published"}
    figures = {
        "losses",
        "accuracy-curves",
        "accuracy-against-time",
        "time-against-tasks",
        "landscape",
        "drift",
        "task-accuracy",
    }
    files = {f"{table}.{ending}" for table in tables for ending in ("md", "csv", "tex")} - {"published.tex"}
    assert {path.name for path in report.glob("tables/*")} == files
    for kind in ("png", "pdf"):
        assert {path.name.partition("_")[0] for path in report.glob(f"figures/*.{kind}")} == figures


def test_a_dropped_download_goes_on_from_where_it_stopped(server):
    server.fault = "drop"
    message = refusal("data", "fetch", "CUB")
    assert "/cub.zip with a browser" in message and str(Path("data/cub.zip").absolute()) in message
    server.fault, server.starts = None, []
    assert acmap("data", "fetch", "cub").code == 0
    assert server.starts[-1] > 0 and Path("data/cub/cub/train").is_dir()


@pytest.mark.parametrize(("fault", "cause"), [("other", "the checksum is"), ("page", "web page")])
def test_a_wrong_download_is_refused_and_not_kept(server, fault, cause):
    server.fault = fault
    message = refusal("data", "fetch", "vtab", "IN-A")
    assert message.count(cause) == 2 and "vtab.zip" in message and "ina.zip" in message
    assert [path.name for path in Path("data").glob("[!.]*")] == ["sources.toml"]
    assert acmap("data", "list").out.count("not fetched") == len(CATALOGUE)


def test_an_archive_saved_by_hand_is_used(server, archives):
    shutil.copy(archives / "ina.zip", "data")
    assert "not unpacked" in acmap("data", "list").out
    assert "40 classes, 120 training and 40 test images" in acmap("data", "verify", "imagenet-a").out
    assert "acmap data fetch cub" in refusal("data", "verify", "cub")
    assert server.starts == []


def test_a_pilot_folder_is_used_as_it_is(server, archives, backbone, monkeypatch):
    for source, place in (("vtab", "vtab-cil/vtab"), ("cifar-100-python", "cifar-100-python")):
        shutil.copytree(archives / source, Path("pilot") / place)
    before = sorted(Path("pilot").rglob("*"))
    assert "not the standard VTAB" in run("vtab", backbone, "--data-dir", "pilot", method="simplecil").err
    monkeypatch.setitem(CATALOGUE, "vtab", replace(CATALOGUE["vtab"], counts=(20, 60, 20)))
    assert open_dataset("vtab", Path("pilot")).standard is True
    assert np.array_equal(open_dataset("cifar100", Path("pilot")).train[7][2].read(), picture(7, 2, side=32))
    assert sorted(Path("pilot").rglob("*")) == before and server.starts == []


def test_a_cifar_pickle_cannot_run_code():
    folder = write_cifar(Path("cifar-100-python"), 2)
    (folder / "meta").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    assert "asks to run os.mkdir" in refusal("data", "verify", "./cifar-100-python")
    assert not Path("ran").exists()


def test_a_mirror_that_cannot_resume_starts_again(server):
    server.fault = "drop"
    refusal("data", "fetch", "cub")
    server.fault = "no ranges"
    assert acmap("data", "fetch", "cub").code == 0 and Path("data/cub/cub/train").is_dir()


def test_drives_reason_is_not_cut(server, monkeypatch):
    def refuse(*_, **__):
        raise gdown.exceptions.DownloadError("Failed to retrieve file url:\n\n\tToo many users have viewed this file.")

    monkeypatch.setattr(gdown, "download", refuse)
    assert "Too many users" in refusal("data", "fetch", "cub")


def test_omnibenchmark_is_fetched_and_objectnet_needs_a_browser(server, backbone):
    result = run("omni", backbone, method="ease").json
    assert (result["method"]["settings"]["weight_decay"], result["protocol"]["normalize"]) == (5e-4, False)
    assert "with a browser" in refusal("data", "fetch", "ObjectNet")
    write_dataset(Path("objectnet"), 4)
    shutil.move(shutil.make_archive("objnet", "gztar", ".", "objectnet"), "data/objnet.tgz")
    assert run("objectnet", backbone, method="ease").json["method"]["settings"]["alpha"] == 0.2
