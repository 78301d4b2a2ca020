// The files of a session's working directory.

import { byId, confirmed, on, parse } from "./dom.js";
import { explain, fetchText, Refusal, request } from "./server.js";

/**
 * Asks before it replaces a file.
 * @param {string} session @param {string} path @param {File} file
 * @returns {Promise<boolean>} false if the user kept the old one
 */
export async function upload(session, path, file) {
  const address = `api/sessions/${session}/files/${encodeURIComponent(path)}`;
  const exists = await request(address, { method: "HEAD" }).then(Boolean, (problem) => {
    if (problem instanceof Refusal) return false;
    throw problem;
  });
  if (exists && !(await confirmed(`Replace ${path}?`, "The working directory has a file of that name.", "Replace"))) return false;
  await request(address, { method: "PUT", body: file });
  return true;
}

/** @param {string} session */
export function offerFiles(session) {
  const [status, picker] = [byId("files-status"), byId("upload-picker", HTMLInputElement)];
  let shown = "";

  /** @param {string} dir @param {File[]} [files] to upload there first */
  async function show(dir, files = []) {
    status.classList.remove("bad");
    try {
      for (const file of files) {
        status.textContent = `Uploading ${file.name}…`;
        await upload(session, dir + file.name, file);
      }
      status.textContent = "";
      byId("listing").replaceChildren(parse(await fetchText(`sessions/${session}/files?dir=${encodeURIComponent(dir)}`)));
      byId("files-dir").textContent = shown = dir;
    } catch (problem) {
      status.classList.add("bad");
      status.replaceChildren(explain(problem));
    }
  }

  on("click", "#open-files", () => {
    byId("files", HTMLDialogElement).showModal();
    void show("");
  });
  on("click", "[data-dir]", async (button) => {
    await show(button.dataset.dir ?? "");
    byId("listing").querySelector("button")?.focus();
  });
  on("click", "#upload", () => picker.click());
  picker.onchange = () => {
    void show(shown, [...(picker.files ?? [])]);
    picker.value = "";
  };
}
