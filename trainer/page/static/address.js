// The part of the address after #. It holds the step, the queue and the filters, so a reload loses none of them.

export const inAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function keepInAddress(values) {
  const kept = Object.entries(values).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(kept)}`);
}
