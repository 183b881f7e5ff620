// What a browser tab keeps across reloads. It goes when the tab is closed, since it holds users' text.

export function kept(name, otherwise = null) {
  try {
    return JSON.parse(sessionStorage.getItem(`sayso:${name}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

export function keep(name, value) {
  try {
    sessionStorage.setItem(`sayso:${name}`, JSON.stringify(value));
  } catch {
    // Storage is full or turned off. The page works without it.
  }
}

/** The control, with the value that it last had. */
export function keptControl(name, control) {
  const [first, last] = [control.value, kept(name)];
  control.value = last ?? first;
  if (control.selectedIndex === -1) control.value = first;
  control.addEventListener("input", () => keep(name, control.value));
  return control;
}
