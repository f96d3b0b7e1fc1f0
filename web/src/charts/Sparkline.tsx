/** A trend without axes, to stand beside its current figure. */
export function Sparkline({ values }: { values: (number | null)[] }) {
  const known = values.filter((value) => value !== null);
  const top = Math.max(...known) || 1;
  const points = known
    .map((value, index) => `${((index * 100) / (known.length - 1)).toFixed(1)},${(23 - (value / top) * 22).toFixed(1)}`)
    .join(" ");
  return (
    <svg className="sparkline" viewBox="0 0 100 24" preserveAspectRatio="none" aria-hidden="true">
      {known.length > 1 && (
        <>
          <polygon points={`0,24 ${points} 100,24`} />
          <polyline points={points} />
        </>
      )}
    </svg>
  );
}
