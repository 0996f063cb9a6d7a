import { byId, span } from "./view.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const compact = new Intl.NumberFormat([], { notation: "compact" });
const HISTORY_MS = 300000;

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: () => colour("muted") });
Chart.defaults.font.family = "system-ui, sans-serif";

function chart(id, type, series, x, y) {
  const datasets = series.map(([label, name]) => ({
    label, data: [], borderColor: () => colour(name), backgroundColor: () => colour(name),
    borderWidth: type === "line" ? 1.5 : 0,
    // A value with no neighbours draws no line.
    pointRadius: ({ dataset: { data }, dataIndex: at }) => (data[at - 1]?.y == null && data[at + 1]?.y == null ? 2 : 0),
  }));
  return new Chart(byId(id), {
    type,
    data: { datasets },
    options: {
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { display: series.length > 1, position: "bottom", labels: { boxWidth: 8, boxHeight: 8 } } },
      scales: {
        x: { grid: { display: false }, ...x },
        y: { beginAtZero: true, grid: { color: () => colour("line"), drawBorder: false }, ...y },
      },
    },
  });
}

const ago = (ms) => (ms === 0 ? "now" : `${span(-ms).replace(" 0s", "")} ago`);
const recent = { type: "linear", min: -HISTORY_MS, max: 0, ticks: { stepSize: 60000, maxRotation: 0, callback: ago } };
const counts = { suggestedMax: 4, ticks: { precision: 0, maxTicksLimit: 5, callback: (n) => compact.format(n) } };

const due = chart("due-chart", "bar", [["Messages", "accent"]],
  { ticks: { maxRotation: 0, maxTicksLimit: 5 } }, counts);
const rates = chart("rate-chart", "line",
  [["accepted", "accent"], ["released", "good"], ["cancelled", "muted"], ["refused", "warn"], ["failed", "bad"]],
  recent, counts);
const lateness = chart("lateness-chart", "line", [["mean", "accent"], ["worst", "warn"]], recent,
  { suggestedMax: 4, ticks: { maxTicksLimit: 5, callback: span } });

for (const each of [rates, lateness]) each.options.plugins.tooltip.callbacks = { title: ([at]) => ago(at.parsed.x) };
lateness.options.plugins.tooltip.callbacks.label = (point) => `${point.dataset.label}: ${span(point.parsed.y ?? 0)}`;

matchMedia("(prefers-color-scheme: dark)").onchange = () => [due, rates, lateness].forEach((each) => each.update());

export function drawDue({ start, step_minutes: step, counts: values }) {
  const day = { month: "short", day: "numeric" }, clock = { hour: "numeric", minute: "2-digit" };
  const format = new Intl.DateTimeFormat([], step >= 1440 ? day : step > 60 ? { weekday: "short", ...clock } : clock);
  due.data.labels = values.map((_, index) => format.format(Date.parse(start) + index * step * 60000));
  due.data.datasets[0].data = values;
  due.update();
}

export function drawActivity({ periods }) {
  const end = Date.parse(periods.at(-1)?.end);
  const points = (value) => periods.map((period) => ({ x: Date.parse(period.end) - end, y: value(period) ?? null }));
  for (const set of rates.data.datasets) set.data = points((period) => 1000 * period[set.label] / period.ms);
  lateness.data.datasets[0].data = points((period) => period.mean_lateness_ms);
  lateness.data.datasets[1].data = points((period) => period.max_lateness_ms);
  rates.update();
  lateness.update();
}
