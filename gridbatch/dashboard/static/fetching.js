// Asking the page's server.

const PATIENCE_MILLISECONDS = 15_000;

// Gives null for what the cluster does not know.
export async function get(path) {
  const response = await fetch(`data/${path}`, {
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  }).catch(() => Promise.reject(new Error("The master does not answer.")));
  if (response.ok) return response.json();
  if (response.status === 404) return null;
  throw new Error(await response.text());
}

// Gives a `get` that asks again only when the path or the stamp differs from the last.
export function cachingGet() {
  let last = {};
  return async (path, stamp) => {
    const key = JSON.stringify([path, stamp]);
    if (key === last.key) return last.answer;
    const answer = await get(path);
    last = { key, answer };
    return answer;
  };
}
