// Applies a plan's rule without a backend. `plan` is the parsed plan.json from the plan's zip file.
// `student` has a number or, for a category, its exact text under each feature's name.
export function selectPolicy(plan, student) {
  const readValue = ({ feature, category }) => {
    const value = student[feature] ?? NaN;
    if (category === null) return Math.fround(value); // Plans read 32-bit floats.
    return plan.categories[feature].includes(value) ? Number(value === category) : NaN;
  };
  let node = plan.findings.rule;
  while (node.terms) {
    let sum = 0, tieTolerance = 0;
    for (const term of node.terms) {
      const value = readValue(term);
      const isValid = Number.isNaN(value) ? term.optional : term.low <= value && value <= term.high;
      if (node.threshold !== null && !isValid) return plan.findings.baseline; // A cold start.
      sum += term.weight * value;
      tieTolerance += 1.2e-7 * Math.abs(term.weight * value);
    }
    const isTrue = Number.isNaN(sum)
      ? node.threshold === null || node.if_missing
      : node.threshold !== null && sum > node.threshold + tieTolerance;
    node = isTrue ? node.if_true : node.if_false;
  }
  return node.policy;
}
