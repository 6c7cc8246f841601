"use strict";

byId("sign-in").onsubmit = guarded(async (event) => {
  event.preventDefault();
  await api("/session", {}, { method: "POST", body: Object.fromEntries(new FormData(event.target)) });
  // A link to this page must not lead to another site.
  const next = new URL(asked().next ?? "/", location.origin);
  location.assign(next.origin === location.origin ? next.href : "/");
});
