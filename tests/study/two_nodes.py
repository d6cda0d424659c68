"""Run by test_cluster.py inside its namespaces: a two-node cluster, the commands, and a kill."""

import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from study_support import logged, wait_until

# The commands get a disk of their own, which the nodes cannot see.
COMMANDS = """
mount -t tmpfs tmpfs private; cp inputs/* private; cd private
"$0" -m reqward study study.yaml --out out --ray "$1" --json > ../study.json
"$0" -m reqward verify --instances suite.csv --ray "$1" --json > ../verify.json || [ $? = 2 ]
cp -r out ..
"""


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    here = Path.cwd()
    Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("{}")
    stub = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=stub.serve_forever, daemon=True).start()
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{stub.server_port}",
        RAY_TMPDIR="/dev/shm",
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        HAZARD=f"stall:{here}",
    )
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
    try:
        cluster.add_node(num_cpus=1)
        command = ["unshare", "--mount", "sh", "-ec", COMMANDS, sys.executable, cluster.address]
        driver = subprocess.Popen(command)
        # While the first worker stalls in mid-run, only the other node can take a run.
        wait_until(lambda: len(logged(here)) >= 2 or driver.poll() is not None)
        listening = subprocess.check_output(["ss", "-Hltn"], text=True)
        hidden = not any(Path("private").iterdir())
        os.kill(logged(here)[0][0], signal.SIGKILL)
        assert driver.wait() == 0
    finally:
        cluster.shutdown()
    addresses = [line.split()[3].rpartition(":")[0] for line in listening.splitlines()]
    Path("facts.json").write_text(json.dumps({"hidden": hidden, "listening": addresses}))


if __name__ == "__main__":
    main()
