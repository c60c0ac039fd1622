// The report's data, and what the reader has chosen of it. The choice lives in the URL, so a link keeps it.
import { byId } from "./dom.mjs";

export const data = JSON.parse(byId("data").textContent);

export const RED = ["fail", "error", "fallback", "xpass"];
/** The gravest first. */
export const STATUSES = [...RED, "flaky", "xfail", "pass", "skip"];

export const FILTERS = ["search", "dtype", "status", "backend", "vendor"];
const KEYS = [...FILTERS, "color", "op", "job"];

export const choice = {};
let listener = () => {};

function readChoice() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of KEYS) choice[key] = given.get(key) ?? "";
}

/** `redraw` is told whether only the selected cell changed. */
export function watchChoice(redraw) {
  listener = redraw;
  const restart = () => (readChoice(), redraw(false));
  addEventListener("hashchange", restart);
  restart();
}

export function choose(changes) {
  Object.assign(choice, changes);
  try {
    history.replaceState(null, "", `#${new URLSearchParams(Object.entries(choice).filter(([, value]) => value))}`);
  } catch {
    // A sandboxed frame may not touch its URL.
  }
  listener(Object.keys(changes).every((key) => key === "op" || key === "job"));
}

export const showsStatus = (status) =>
  !choice.status || choice.status === status || (choice.status === "red" && RED.includes(status));

export function showsJob(index) {
  const { backend, vendor } = data.jobs[index];
  return (!choice.backend || choice.backend === backend) && (!choice.vendor || choice.vendor === vendor);
}

export const showsUnit = ({ op, dtype }) =>
  (!choice.dtype || choice.dtype === dtype) && op.toLowerCase().includes(choice.search.trim().toLowerCase());

/** For anything that has a job, an op and a dtype. */
export const shows = (item) => showsJob(item.job) && showsUnit(item);

export const isSelected = ({ job, op }) =>
  (!choice.op || choice.op === op) && (!choice.job || choice.job === data.jobs[job].id);

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The number of cases of each status in these tallies, the gravest first. */
export function countsOf(tallies) {
  const counts = new Map();
  for (const status of STATUSES) {
    const count = sum(tallies.map((tally) => tally.counts[status] ?? 0));
    if (count) counts.set(status, count);
  }
  return counts;
}

export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
