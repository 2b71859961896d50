// Light or dark. It follows the system until the reader chooses.

function remembered(use) {
  try {
    return use(localStorage);
  } catch { // A sandboxed page has no storage.
    return null;
  }
}

const look = document.documentElement.style;
look.colorScheme = remembered((storage) => storage.getItem("opbench-theme")) ?? "";
document.getElementById("theme").onclick = () => {
  const dark = look.colorScheme ? look.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  look.colorScheme = dark ? "light" : "dark";
  remembered((storage) => storage.setItem("opbench-theme", look.colorScheme));
};
