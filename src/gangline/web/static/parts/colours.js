// A colour for each of any number of queues. They are chosen to show on light and dark pages.
// Grey and bright red are left to the states of cards.

const PALETTE = [
  "#2f6fe0", "#ec8a12", "#18a06a", "#a855d4", "#d9c21c", "#22b8cf", "#ef6fb1",
  "#8f5d35", "#8fc631", "#5444b8", "#0e7480", "#a3245f", "#9db8f5", "#f5b48c",
];
// Turning by this angle keeps each new hue far from the latest ones.
const GOLDEN_ANGLE = 137.508;

export function colourAt(index) {
  if (index < 0) return "var(--used)";
  const hue = Math.round((index * GOLDEN_ANGLE) % 360);
  return PALETTE[index] ?? `hsl(${hue} 60% ${[38, 54, 70][index % 3]}%)`;
}
