// What the visitor has chosen is kept in the address, after "#", so that it can be passed on.

const choices = () => new URLSearchParams(location.hash.slice(1));

export const chosen = (name) => choices().get(name) ?? "";

// This address with some choices changed. An empty one is left out.
export function addressWith(changes) {
  const changed = choices();
  for (const [name, value] of Object.entries(changes)) {
    if (value) changed.set(name, value);
    else changed.delete(name);
  }
  return `#${changed}`;
}

// Unlike a link, this adds no step for the browser's Back button.
export const choose = (changes) => history.replaceState(null, "", addressWith(changes));
