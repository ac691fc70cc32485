"""Shapes from tables, logs and the project's suites."""

from dataclasses import replace
from pathlib import Path

import pytest

from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_shape
from flopwatch.core.project import read_settings
from flopwatch.importers.shape_lists import read_shape_list
from flopwatch.measure.plan import choose_shapes
from flopwatch.ops import find_operation
from flopwatch.variants.discovery import discover
from tests.support.variants import write_variant

GEMM = find_operation("gemm")
SHARED = Path(__file__).parents[3] / "shared/data/shapes"
BENCH = "hipblaslt-bench --api_method c -m 4096 -n 16 -k 512 --lda 512 --transA T --transB N --a_type bf16_r"


def read(tmp_path, text, encoding="utf-8", operation=GEMM):
    (tmp_path / "shapes").write_bytes(text.encode(encoding))
    found = read_shape_list(tmp_path / "shapes", [operation])
    return replace(found, shapes=list(map(format_shape, found.shapes)))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("M,N,K\n16, 4096, 512\n16,4096,512\n", "utf-8"),
        ("k;m;n;Model\r\n512;16;4096;Señor\r\n;;;\r\n", "utf-8-sig"),
        ("model,M,N,K\nllama,16,4096,512\nTotal,48,8192,1024\n", "utf-8"),
        ("B\tM\tN\tK\tbias\r\n1\t16.0\t4096\t512\tFALSE", "utf-16"),
        ("# decode\n| shape | note |\n|---|---|\n| 16x4096x512 | qkv |\n", "utf-8"),
        ("16x4096x512\n\n# again\nm=16,n=4096,k=512\n", "utf-8"),
        (f"loading weights\n     48 {BENCH} --batch_count 1\n{BENCH}", "utf-8"),
        ("./hipblaslt-bench --sizem=4096 \\\n  --sizen 16 \\\n  -k 512\n", "utf-8"),
        (
            "[0]:transA,transB,grouped_gemm,batch_count,m,n,k\n    T,N,0,1,4096,16,512\nIs supported 1\n",
            "utf-8",
        ),
    ],
)
def test_one_shape_however_it_is_saved(tmp_path, text, encoding):
    found = read(tmp_path, text, encoding)
    assert (found.shapes, found.problems) == (["16x4096x512"], [])


def test_options_are_read_and_bad_rows_are_named_by_line(tmp_path):
    found = read(
        tmp_path, "B,M,N,K,bias,dtype\n4,1,2,3,True,bf16\n1,0,2,3,,\n1,1,2\n1,1,2,3,maybe,\n1,5,6,7,,\n"
    )
    assert (found.shapes, found.unread) == (["batch=4,bias=true,k=3,m=1,n=2", "5x6x7"], ["dtype"])
    assert [problem.partition(", ")[2][:22] for problem in found.problems] == [
        "line 3: m is '0', and ",
        "line 4: the row has 3 ",
        "line 5: bias is 'maybe",
    ]
    found = read(tmp_path, f"{BENCH} --bias_vector --batch_count 8\n{BENCH} --grouped_gemm\n{BENCH[:40]}\n")
    assert found.shapes == ["batch=8,bias=true,k=512,m=16,n=4096"]
    assert "line 2: it is a grouped" in found.problems[0] and "line 3: the command" in found.problems[1]
    found = read(tmp_path, "rows,width\n8,64\n", operation=find_operation("rmsnorm"))
    assert found.shapes == ["rows=8,width=64"]
    with pytest.raises(InputError, match="has no shapes: give it the header m,n,k"):
        read(tmp_path, "tokens,experts\n1,2\n")


@pytest.mark.skipif(not SHARED.is_dir(), reason="AITER's lists are not here")
def test_real_lists_are_read_whole():
    for path in SHARED.glob("*.csv"):
        titles, *rows = [line.replace(" ", "").split(",") for line in path.read_text().splitlines() if line]
        places = [place for place, title in enumerate(titles) if title in ("B", "M", "N", "K", "bias")]
        found = read_shape_list(path, [GEMM])
        assert not found.problems
        assert len(found.shapes) == len({tuple(row[place] for place in places) for row in rows})


def test_a_suite_of_the_project_is_found_from_any_folder(tmp_path, monkeypatch):
    write_variant(tmp_path, "scaled", dtype="fp8", scales="row")
    write_variant(tmp_path, "norm", op="rmsnorm")
    write_variant(tmp_path, "three-sizes", op="residual_layernorm")
    (tmp_path / "decode.csv").write_text("M,N,K\n1,2,3\n")
    (tmp_path / "flopwatch.toml").write_text(
        'shapes = ["mine"]\n[suites]\nmine = ["decode.csv", "8", "4x64"]\n'
    )
    monkeypatch.chdir(tmp_path / "kernels")
    variants, settings = discover(tmp_path / "kernels").variants, read_settings(tmp_path)
    assert not choose_shapes(variants, ["../decode.csv"], settings)[1:]
    del variants[-1]
    for asked in ([], ["mine"]):
        assert [list(shape.values()) for _, shape in choose_shapes(variants, asked, settings)] == [
            [4, 64],
            [1, 2, 3, "row"],
            [8, 8, 8, "row"],
        ]
    for asked, words in (("decode.csv", "there is no file"), ("mien", "or a suite .*mine")):
        with pytest.raises(InputError, match=words):
            choose_shapes(variants, [asked], settings)
    with pytest.raises(InputError, match="has no shape of rmsnorm"):
        choose_shapes(variants[:1], ["../decode.csv"], settings)


def test_a_sweep_of_a_file_runs_its_good_rows_and_ends_with_a_summary(cli, tmp_path):
    code = "def gemm(a, b, *rest):\n    rest[-1].copy_(a @ b.mT + sum(x.unsqueeze(-2) for x in rest[:-1]))"
    write_variant(tmp_path, "new", code, supports=["batch", "bias"])
    write_variant(tmp_path, "old")
    (tmp_path / "list.csv").write_text("B,M,N,K,bias\n1,1,64,64,False\n1,x,2,3,False\n2,64,64,64,True\n")
    made = cli.json("run", "--shapes", "list.csv", "--budget", 0.01, "--no-store", status=1)
    assert [(each["variant"], each["shape"], each["status"]) for each in made["results"]] == [
        ("new", {"m": 1, "n": 64, "k": 64}, "ok"),
        ("new", {"m": 64, "n": 64, "k": 64, "batch": 2, "bias": True}, "ok"),
        ("old", {"m": 1, "n": 64, "k": 64}, "ok"),
        ("old", {"m": 64, "n": 64, "k": 64, "batch": 2, "bias": True}, "unsupported"),
    ]
    assert made["problems"] == ["list.csv, line 3: m is 'x', and should be a whole number above 0"]
    (first, second, *_), (new, old) = made["results"], made["summary"]
    assert second["tflops"] == pytest.approx(4 * 64**3 / second["time_s"] / 1e12)
    assert new["ratio"] == pytest.approx((first["ratio"] * second["ratio"]) ** 0.5)
    assert new["worst_shape"] == min(first, second, key=lambda each: each["ratio"])["shape"]
    assert (old["measured"], old["shapes"]) == (1, 2)
    text = cli(
        "run", "--shapes", "list.csv", "--budget", 0.01, "--no-store", "--only", "new", status=1
    ).stdout
    assert "GB/s" in text and "geometric mean" in text.splitlines()[-2] and "2 of 2" in text.splitlines()[-1]
