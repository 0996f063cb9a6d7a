// Calls to the API. A query is a string that is already percent-encoded.

export const session = {
  get token() { return sessionStorage.getItem("tarry-token"); },
  signIn(token) { sessionStorage.setItem("tarry-token", token); },
  signOut(reason = "") {
    sessionStorage.removeItem("tarry-token");
    dispatchEvent(new CustomEvent("signed-out", { detail: reason }));
  },
};

export async function call(method, path, ...queries) {
  const headers = { Authorization: `Bearer ${encodeURI(session.token)}` };
  const url = `api/v1/${path}?${queries.filter(Boolean).join("&")}`;
  const response = await fetch(url.replace(/\?$/, ""), { method, headers, signal: AbortSignal.timeout(30000) })
    .catch(() => { throw new Error("tarry does not answer"); });
  if (response.status === 401) session.signOut("That is not this tarry's token.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const parameter = (name, value) => (value ? `${name}=${encodeURIComponent(value)}` : "");

// Selects the vhost and exchange of something that the API described, by their exact bytes.
export function scopeOf(object) {
  const hex = (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
  const exact = (name) => (object[`${name}_base64`] ? [...atob(object[`${name}_base64`])].map(hex).join("")
    : encodeURIComponent(object[name]));
  return `vhost=${exact("vhost")}&exchange=${exact("exchange")}`;
}
