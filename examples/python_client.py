"""Follow 30 mm of an edge from Python, and print the measured offset to it every 5 mm.

thigmo daemon --sim &
python examples/python_client.py
"""

from thigmo.daemon.client import Client

with Client() as client, client.stopping_on_exit():
    client.set(max_distance_mm=30)
    client.follow()
    next_report_mm = 0
    for tick in client.ticks():
        if tick["state"] in ("idle", "fault"):
            break
        if tick["y_mm"] is not None and tick["travelled_mm"] >= next_report_mm:
            next_report_mm += 5
            print(f"{tick['travelled_mm']:5.1f} mm along, the edge is {tick['y_mm']:+.2f} mm away")
    print(client.wait()["outcome"], "with", len(client.contour()["points_mm"]), "points")
