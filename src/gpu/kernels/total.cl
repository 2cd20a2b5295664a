// A running sum whose error does not grow with its length, since what each addition rounds away is kept aside.

typedef struct {
  float sum;
  float lost;
} Total;

FUNCTION Total no_total() {
  const Total total = {0.0f, 0.0f};
  return total;
}

FUNCTION void add_to_total(Total* total, float term) {
  const float sum = total->sum + term;
  const float taken = sum - total->sum;
  total->lost += (total->sum - (sum - taken)) + (term - taken);
  total->sum = sum;
}

FUNCTION float value_of_total(Total total) { return isfinite(total.sum) ? total.sum + total.lost : total.sum; }
