// Numbers as people read them.

export const sum = (items, value = (item) => item) =>
  items.reduce((total, item) => total + value(item), 0);

export const largest = (numbers) => numbers.reduce((most, each) => Math.max(most, each), 0);

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (part, whole) => `${(100 * Math.min(1, part / whole || 0)).toFixed(3)}%`;

export const bytes = (number) => scaled(number, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

export const rate = (bytesPerSecond) =>
  scaled((8 * bytesPerSecond) / 1000, 1000, ["kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]);

export function duration(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0))} s`;
  const whole = Math.round(seconds);
  const [large, small, largeUnit, smallUnit] =
    whole < 3600
      ? [Math.floor(whole / 60), whole % 60, "min", "s"]
      : [Math.floor(whole / 3600), Math.floor(whole / 60) % 60, "h", "min"];
  return `${large} ${largeUnit}${small ? ` ${small} ${smallUnit}` : ""}`;
}

export function clockTime(unixSeconds) {
  const time = new Date(1000 * unixSeconds);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString();
}

function scaled(number, step, units) {
  let power = 0;
  for (; number >= 999.5 && power < units.length - 1; power++) number /= step;
  return `${Number(number.toFixed(power && number < 10 ? 1 : 0))} ${units[power]}`;
}
