"""Unmodified yarn-api-client against the cluster in MR_RM, which has run other jobs."""

import json
import os
import subprocess
import time

from requests.auth import HTTPBasicAuth
from yarn_api_client import ResourceManager

job = json.loads(
    subprocess.check_output(["mr-client", "submit", "--detach", "--json", "sleep", "--map-ms", "600000"])
)
app = job["id"].replace("job", "application")
rm = ResourceManager([job["url"].split("/cluster")[0]], auth=HTTPBasicAuth("any", os.environ["MR_TOKEN"]))


def wait_for(state: str) -> None:
    deadline = time.monotonic() + 60
    while rm.cluster_application_state(app).data["state"] != state:
        assert time.monotonic() < deadline, state
        time.sleep(0.05)


assert rm.cluster_information().data["clusterInfo"]["state"] == "STARTED"
nodes = rm.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
assert len(nodes) == 2 and rm.cluster_node(nodes[0]["id"]).data["node"]["id"] == nodes[0]["id"]
wait_for("RUNNING")
assert [one["id"] for one in rm.cluster_applications(states=["RUNNING"]).data["apps"]["app"]] == [app]
assert len(rm.cluster_applications(limit=2).data["apps"]["app"]) == 2
assert rm.cluster_metrics().data["clusterMetrics"]["appsRunning"] == 1
assert rm.cluster_application_statistics(states=["RUNNING"]).data["appStatInfo"]["statItem"][0]["count"] == 1
assert rm.cluster_application_attempts(app).data["appAttempts"]["appAttempt"][0]["id"] == 1
assert rm.cluster_get_application_queue(app).data["queue"] == "default"
leaf = rm.cluster_scheduler_queue("default")
assert (leaf["type"], leaf["absoluteCapacity"]) == ("capacitySchedulerLeafQueueInfo", 100), leaf
partition = rm.cluster_queue_partition(rm.cluster_scheduler_queue("default"), "")
assert 0 < partition["absoluteUsedCapacity"] <= 100
rm.cluster_application_kill(app)
wait_for("KILLED")
assert rm.cluster_application(app).data["app"]["finalStatus"] == "KILLED"
print("yarn-api-client passed")
