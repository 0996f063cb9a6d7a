"""The alert rules and the Grafana dashboard, against promtool and a real Prometheus."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import yaml
from support import ROOT, amqp, free_port, wait_until
from throwaway import spawn

MONITORING = ROOT / "systemd/monitoring"
[GROUP] = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
PANELS = json.loads((MONITORING / "grafana.json").read_text())["panels"]


def test_the_rules_pass_their_cases():
    result = subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yaml"], text=True,
                            capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_runbook_and_a_case_in_which_it_fires():
    alerts = {rule["alert"] for rule in GROUP["rules"]}
    cases = yaml.safe_load((MONITORING / "alerts_test.yaml").read_text())["tests"]
    assert alerts == {check["alertname"] for case in cases for check in case["alert_rule_test"]
                      if "exp_alerts" in check}
    assert alerts == set(re.findall(r"^### (Tarry\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.M))


def start_prometheus(directory, target_port, cleanup):
    """Returns a function that runs a query."""
    port = free_port()
    (directory / "prometheus.yaml").write_text(yaml.safe_dump({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "tarry", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}]}))
    log = directory / "prometheus.log"
    server = spawn(["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb",
                    f"--web.listen-address=127.0.0.1:{port}"], log)
    cleanup.callback(server.wait)
    cleanup.callback(server.kill)
    wait_until(lambda: "Server is ready" in log.read_text(), 60, "Prometheus to start")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        with opener.open(f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}") as response:
            return json.load(response)["data"]["result"]
    return query


def test_prometheus_scrapes_all_that_the_rules_and_the_dashboard_use(start_tarry, open_channel, tmp_path, cleanup):
    tarry = start_tarry({"routes": [{"unroutable": "park"}]})
    query = start_prometheus(tmp_path, tarry.http_port, cleanup)
    channel = open_channel(tarry)
    amqp.publish(channel, "", amqp.declare_queue(channel), delay=1)
    amqp.publish(channel, "amq.direct", "nowhere", delay=1)
    amqp.receive_one(channel)
    with amqp.refused(406):
        amqp.publish(channel, "", "q", delay="soon")
    tarry.wait_metric("parked_messages", 1)
    tarry.cli("pause")

    def alerts():
        return {sample["metric"]["alertname"] for sample in query("ALERTS")}
    wait_until(lambda: alerts() >= {"TarryParked", "TarryLeftPaused"}, 60, "the alerts to be pending")
    assert not alerts() & {"TarryBrokerAway", "TarryBrokerBlocked", "TarryDiskLow", "TarryStoreUnwritable"}

    files = (MONITORING / "alerts.yaml").read_text() + (MONITORING / "grafana.json").read_text()
    scraped = {sample["metric"]["__name__"] for sample in query('{job="tarry"}')}
    assert set(re.findall(r"\btarry_\w+", files)) <= scraped

    for target in (target for panel in PANELS for target in panel["targets"]):
        expression = target["expr"].replace("$__rate_interval", "1m").replace("${combine:raw}", "sum")
        expression = re.sub(r"\$(instance|vhost|exchange)", ".*", expression).removesuffix(" or vector(0)")
        wait_until(lambda: query(expression), what=f"data for {expression}")
