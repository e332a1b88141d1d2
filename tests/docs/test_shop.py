"""Runs the commands of docs/shop.md, as written, on an export that begins with the page's rows."""

import csv
import json
import os
import random
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

from tests.docs.pages import ROOT, iter_code_blocks
from tests.services.processes import SLATESTREAM, ServerProcess

PAIRS = {"teapot": "green-tea", "grinder": "beans"}


def write_exports(directory, orders_head, products_head):
    rng = random.Random(0)
    products = [("grinder", "Grinder", "Kitchen", 39, "Kettleworks", "true")]
    products += [("beans", "Beans", "Coffee", 7, "Leafhouse", "true")]
    products += [
        (f"p{n}", f"Product {n}", f"c{n % 4}", 2 + n, f"b{n % 6}", str(n % 5 > 0).lower())
        for n in range(40)
    ]
    lines = (",".join(map(str, row)) + "\n" for row in products)
    (directory / "products.csv").write_text(products_head + "".join(lines))
    with (directory / "products.csv").open() as file:
        catalogue = {row["sku"]: row for row in csv.DictReader(file)}
    orders = [orders_head]
    for number in range(600):
        skus = [f"p{n}" for n in rng.sample(range(39), 2)]  # p39 is never sold
        skus += rng.choice([*PAIRS.items(), (), (), ()])
        customer, time = rng.randrange(80), datetime(2026, 3, 3) + timedelta(hours=number)
        orders += [
            f"{2000 + number},c{customer},{sku},1,{catalogue[sku]['price']},{time:%F %R}\n"
            for sku in skus
        ]
    (directory / "orders.csv").write_text("".join(orders))
    return catalogue


def test_a_shop_gets_from_its_export_to_its_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = {}
    for block in iter_code_blocks(ROOT / "docs" / "shop.md"):
        blocks.setdefault(block.language, []).append(block.text)
    catalogue = write_exports(tmp_path, *blocks["csv"])
    (tmp_path / "shop.toml").write_text(*blocks["toml"])
    train, serve, home, product, basket, report, maintain = blocks["sh"]
    server = ServerProcess(tmp_path, *serve.split()[2:])
    path = f"{Path(SLATESTREAM).parent}{os.pathsep}{os.environ['PATH']}"

    def run_block(script):
        """Return the output of each command."""
        script = script.replace("localhost:8000", f"127.0.0.1:{server.port}")
        script = script.replace("curl -s", "curl -s --fail-with-body --noproxy '*' -w '\\n'")
        environment = os.environ | {"PATH": path}
        result = subprocess.run(
            ["bash", "-ec", script], env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    def request_rows(script):
        rows = [json.loads(line)["items"] for line in run_block(script)]
        assert all(catalogue[sku]["in_stock"] == "true" for row in rows for sku in row)
        return rows

    run_block(train)
    with server:
        assert server.get_json("/v1/item", item="p39")["properties"]["price"] == 41
        [home_row] = request_rows(home)
        brand_counts = Counter(catalogue[sku]["brand"] for sku in home_row)
        assert len(home_row) == 8 and max(brand_counts.values()) <= 2
        alternatives, complements = request_rows(product)
        assert len(alternatives) == 4 and complements[0] == "green-tea"
        [basket_row] = request_rows(basket)
        assert set(basket_row[:2]) == set(PAIRS.values())
        assert float(catalogue[basket_row[2]]["price"]) < 10

        _, complements, stats = map(json.loads, run_block(report))
        assert len(complements["items"]) == 4 and "green-tea" not in complements["items"]
        counts = stats["scenarios"]["product"]
        assert (counts["clicks"], counts["purchases"], counts["revenue"]) == (1, 1, 9)

        run_block(maintain)
        assert server.get_json("/v1/item", item="green-tea")["properties"]["in_stock"]
    with (tmp_path / "exports" / "slates.csv").open() as file:
        row_counts = Counter(row["user"] for row in csv.DictReader(file))
    assert len(row_counts) == stats["users"] and set(row_counts.values()) == {8}
