from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.crashes import is_alive
from benchmarks.harness import Server, wait_for


def outcomes(server, schedule):
    return [run["outcome"] for run in server.get("/asfosda/runs") if run["schedule_id"] == schedule["id"]][::-1]


def trainers(server):
    """Without the programs that libraries run for a moment, such as `lscpu`."""
    processes = psutil.process_iter(["ppid", "cmdline"])
    return [p for p in processes if p.info["ppid"] == server.process.pid and "train" in (p.info["cmdline"] or ())]


def test_schedules_fire_survive_a_restart_and_publish(warm, truth):
    with Server(warm.workspace.studies) as server:
        often = server.post("/asfosda/schedules", {"interval": "1s", "steps": 2})
        hourly = server.post(
            "/asfosda/schedules", {"cron": f"{(datetime.now(UTC).minute + 30) % 60} * * * *", "timezone": "UTC"}
        )
        wait_for(lambda: "skipped" in outcomes(server, often))
        assert outcomes(server, often)[:2] == ["published", "skipped"]
        assert server.get("/asfosda/versions")[-1]["steps"] == 2
        server.http.delete(f"/asfosda/schedules/{often['id']}").raise_for_status()

        # The server is down for five of the hourly firings, and a label arrives meanwhile.
        server.kill()
        missed = datetime.fromisoformat(hourly["next_run"]) - timedelta(hours=5)
        warm.workspace.db.run("UPDATE schedules SET next_run = ?", missed.isoformat())
        (pick,) = warm.next()
        warm.submit(pick.id, truth(pick.id))
        server.start()
        wait_for(lambda: "published" in outcomes(server, hourly))
        assert outcomes(server, hourly) == ["published"]
        assert server.get("/asfosda/schedules") == [hourly]
        assert pick.id in server.get("/asfosda/versions")[3]["labels"]

        counting = server.post("/asfosda/schedules", {"after_labels": 1})
        case = server.client.next_sample("asfosda", {})["id"]
        assert outcomes(server, counting) == []
        server.client.save_label(case, str(truth(case)))
        wait_for(lambda: outcomes(server, counting) == ["published"])
        assert server.get("/asfosda/status")["model_version"] == 4


def test_no_trainer_outlives_its_server_and_its_run_is_taken_up_again(warm):
    with Server(warm.workspace.studies) as server:
        server.post("/train/", {"asfosda": {"steps": 100_000}})
        wait_for(lambda: server.get("/asfosda/status")["training"]["stage"] == "Supervised")
        (trainer,) = trainers(server)
        trainer.terminate()  # A service stop signals every process, and the trainer ends first.
        wait_for(lambda: server.get("/asfosda/status")["training"]["state"] == "stopped")
        wait_for(lambda: server.get("/asfosda/status")["training"]["state"] == "running")
        (trainer,) = trainers(server)
        server.process.terminate()
        wait_for(lambda: not is_alive(trainer))
        server.start()
        resumed = server.get("/train/")
        assert (resumed["status"], resumed["request"]["steps"]) == ("RUNNING", 100_000)
