"""Small and large tasks for the pool files here. Run it to submit a burst of both."""

import time
from collections import Counter

from shunter import App, context

app = App()


@app.task
def thumbnail(number: int) -> str:
    time.sleep(0.5)
    return context().worker


@app.task(cpu=2, memory="3Gi")
def render(number: int) -> str:
    time.sleep(2)
    return context().worker


if __name__ == "__main__":
    bursts = {"render": render.map(range(2)), "thumbnail": thumbnail.map(range(20))}
    for name, handles in bursts.items():
        for worker, count in sorted(Counter(handles.results(timeout=900)).items()):
            print(f"{worker} ran {count} of {name}")
