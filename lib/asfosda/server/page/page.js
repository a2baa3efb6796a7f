// Buttons call the server's routes, and the parts marked data-live follow the server. All HTML is made there.
const SECONDS_BETWEEN_LOOKS = 3;
const OUT_OF_REACH = "The server cannot be reached. This page may be out of date.";
const message = document.getElementById("message");
const shown = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
let latest = 0;

function say(text) {
  message.textContent = text;
  message.hidden = !text;
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

async function explain(reply) {
  const { detail } = await reply.json().catch(() => ({}));
  return typeof detail === "string" ? detail : `The server answered with status ${reply.status}.`;
}

// With keepStill, a list under the pointer stays as it is, so that no click lands on another case.
async function refresh(keepStill) {
  const turn = ++latest;
  const reply = await fetch(location.href).catch(() => null);
  if (!reply?.ok) return say(reply ? await explain(reply) : OUT_OF_REACH);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (turn !== latest) return;
  if (message.textContent === OUT_OF_REACH) say("");
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const own = document.getElementById(part.id);
    if (shown.get(part.id) === part.innerHTML || (keepStill && own.querySelector("tr:hover button"))) continue;
    shown.set(part.id, part.innerHTML);
    own.replaceChildren(...part.childNodes);
    showLocalTimes(own);
  }
}

async function call(method, address, body) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const reply = await fetch(address, { method, ...content }).catch(() => null);
  say(reply?.ok ? "" : reply ? await explain(reply) : OUT_OF_REACH);
  await refresh(false);
}

document.addEventListener("click", async ({ target: button }) => {
  const { call: request, confirm: question } = button.dataset;
  if (!request || (question && !confirm(question))) return;
  button.disabled = true;
  await call(...request.split(" "));
  button.disabled = false;
});

const schedule = document.getElementById("schedule");
schedule?.kind.addEventListener("change", () => {
  schedule.value.value = schedule.kind.selectedOptions[0].dataset.example;
});
schedule?.addEventListener("submit", (event) => {
  event.preventDefault();
  const zone = schedule.kind.value === "cron" && { timezone: Intl.DateTimeFormat().resolvedOptions().timeZone };
  call("POST", "schedules", { [schedule.kind.value]: schedule.value.value, ...zone });
});

document.getElementById("slice")?.addEventListener("input", ({ target }) => {
  document.querySelector("output").value = Number(target.value) + 1;
  for (const image of document.querySelectorAll(".slices img")) {
    const address = new URL(image.src);
    address.searchParams.set("index", target.value);
    image.src = address;
  }
});

async function follow() {
  if (!document.hidden) await refresh(true);
  setTimeout(follow, 1000 * SECONDS_BETWEEN_LOOKS);
}

showLocalTimes(document);
if (schedule) setTimeout(follow, 1000 * SECONDS_BETWEEN_LOOKS);
