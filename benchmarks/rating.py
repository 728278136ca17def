"""The time to price one request, beside `genai_prices.calc_price` in the same run.

python -m benchmarks.rating [CALLS]
"""

import sys
import timeit
from functools import partial

import genai_prices

from metering.core.times import now_ms
from metering.pricing import PriceBook, Subject, rate
from metering.usage.readings import Usage

MODEL = "gpt-4o-2024-08-06"


def main(calls: int) -> None:
    subject = Subject("acme", "openai", "openai", "gpt-4o", MODEL, None, now_ms())
    usage = Usage(2000, 8000, 0, 100)
    their_usage = genai_prices.Usage(input_tokens=10_000, cache_read_tokens=8000, output_tokens=100)
    cases = {
        "genai_prices.calc_price": partial(genai_prices.calc_price, their_usage, MODEL, provider_id="openai"),
        "rate, rates remembered": partial(rate, PriceBook(), "USD", subject, usage),
        "rate, after a price change": lambda: rate(PriceBook(), "USD", subject, usage),
    }
    seconds = {name: min(timeit.repeat(call, number=calls, repeat=5)) / calls for name, call in cases.items()}
    for name, each in seconds.items():
        print(f"{name:28}{each * 1e6:9.1f} µs{each / seconds['genai_prices.calc_price']:9.3f} of calc_price")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
