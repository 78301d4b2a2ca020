// What goes with a message: images are shown to the model, and other files are put in its working directory.

import { byId, element, on } from "./dom.js";
import { upload } from "./files.js";
import { Refusal } from "./server.js";

const IMAGE = /^image\/(png|jpeg|gif|webp)$/;

/** @param {File} file @returns {Promise<string>} */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Refusal({ message: `${file.name} cannot be read.` }));
    reader.readAsDataURL(file);
  });
}

export class Attachments {
  /** @type {Set<File>} */
  #files = new Set();
  /** The session that each is already in, so that sending again does not ask about it. @type {WeakMap<File, string>} */
  #uploaded = new WeakMap();

  constructor() {
    const picker = byId("picker", HTMLInputElement);
    on("click", "#attach", () => picker.click());
    picker.onchange = () => {
      this.#add(picker.files);
      picker.value = "";
    };
    byId("text").onpaste = (event) => {
      // Office programs copy text with a picture of it.
      if (!event.clipboardData?.getData("text/plain")) this.#add(event.clipboardData?.files);
    };
    const main = byId("main");
    main.ondragover = main.ondrop = main.ondragleave = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      main.classList.toggle("dropping", event.type === "dragover");
      if (event.type === "drop") this.#add(event.dataTransfer.files);
    };
  }

  get isEmpty() {
    return this.#files.size === 0;
  }

  clear() {
    this.#files.clear();
    byId("attached").replaceChildren();
  }

  /** Uploads the files, and gives the message. @param {string} session @param {string} text @returns {Promise<import("./server.js").Entries>} */
  async message(session, text) {
    /** @type {import("./server.js").Entries} */
    const images = [];
    const names = [];
    for (const file of this.#files) {
      if (IMAGE.test(file.type)) {
        images.push(["image", await dataUrl(file)]);
      } else if (this.#uploaded.get(file) === session || (await upload(session, file.name, file))) {
        this.#uploaded.set(file, session);
        names.push(file.name);
      } else {
        throw new Refusal({ message: `Nothing was sent, since ${file.name} would replace a file.` });
      }
    }
    const note = names.length > 0 ? `Uploaded to the working directory: ${names.join(", ")}` : "";
    return [["text", [text, note].filter(Boolean).join("\n\n")], ...images];
  }

  /** @param {FileList | null | undefined} files */
  #add(files) {
    for (const file of files ?? []) {
      const mark = element("i", { className: "i-file" });
      const remove = element("button", { type: "button", className: "icon", ariaLabel: `Remove ${file.name}` });
      const chip = element("li", {}, mark, element("span", {}, file.name), remove);
      remove.append(element("i", { className: "i-close" }));
      remove.onclick = () => {
        this.#files.delete(file);
        chip.remove();
      };
      if (IMAGE.test(file.type)) dataUrl(file).then((src) => mark.replaceWith(element("img", { src, alt: "" })), () => {});
      this.#files.add(file);
      byId("attached").append(chip);
    }
    byId("text").focus();
  }
}
