// Buttons that change the cluster. A read-only dashboard has none.

import { post } from "./api.js";
import { draw, h, refresh } from "./dom.js";
import { counted } from "./format.js";

const TOAST_MS = 5000;
let toastTimer;

export function toast(message, tone = "") {
  const box = document.getElementById("toast");
  draw(box, h("p", { class: tone }, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => draw(box), TOAST_MS);
}

function confirmed({ title, detail, verb }) {
  const dialog = document.getElementById("confirm");
  const choice = (selector, value, label) =>
    h(selector, { onclick: () => dialog.close(value) }, label);
  const choices = [choice("button", "no", "Go back"), choice("button.danger", "yes", verb)];
  draw(dialog, h("h2", title), h("p", detail), h("div.buttons", choices));
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

function button(cluster, label, { action, body, question, report, then }) {
  async function onclick() {
    if (question && !(await confirmed(question))) return;
    try {
      toast(report(await post(action, body)));
      then?.();
    } catch (error) {
      toast(error.message, "bad");
    }
    refresh();
  }
  return !cluster.read_only && h("button", { onclick }, label);
}

function tally(verb, done, ids, otherwise) {
  const rest = ids.length - done.length;
  return `${verb} ${counted(done.length, "task")}${rest ? `; ${rest} ${otherwise}` : ""}`;
}

export const canCancel = (task) => ["waiting", "running"].includes(task.state);
export const canRetry = (task) => ["failed", "cancelled"].includes(task.state);

export const cancelButton = (cluster, ids, label = "Cancel", then = null) =>
  button(cluster, label, {
    action: "cancel",
    body: { ids },
    question: {
      title: `Cancel ${ids.length === 1 ? `task ${ids[0]}` : counted(ids.length, "task")}?`,
      detail: "A running task is stopped, and tasks that depend on it end too. You can retry it.",
      verb: ids.length === 1 ? "Cancel task" : "Cancel tasks",
    },
    report: ({ cancelled }) => tally("Cancelled", cancelled, ids, "had already finished"),
    then,
  });

export const retryButton = (cluster, ids, label = "Retry", then = null) =>
  button(cluster, label, {
    action: "retry",
    body: { ids },
    report: ({ retried }) => tally("Retried", retried, ids, "had not failed"),
    then,
  });

export const drainButton = (cluster, worker) =>
  button(cluster, "Drain", {
    action: "drain",
    body: { worker },
    question: {
      title: `Drain ${worker}?`,
      detail: "It finishes its running tasks, takes no more, and exits. This can't be undone.",
      verb: "Drain worker",
    },
    report: () => `${worker} is draining`,
  });

// `kind` is task, group or generator.
export const pauseButton = (cluster, kind, name, label = "Pause") =>
  button(cluster, label, {
    action: "pause",
    body: { [kind]: name },
    report: ({ paused }) => `Paused ${paused}`,
  });

export const resumeButton = (cluster, kind, name) =>
  button(cluster, "Resume", {
    action: "resume",
    body: { [kind]: name },
    report: ({ resumed }) => `Resumed ${resumed}`,
  });

export const runButton = (cluster, generator) =>
  button(cluster, "Run now", {
    action: "run",
    body: { generator },
    report: () => `Started ${generator}`,
  });
