from shunter import App

app = App()


@app.task(cpu=1, memory="256Mi", retries=2, timeout="1m")
def count_primes(below: int) -> int:
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, below))


if __name__ == "__main__":
    print(count_primes.submit(100).result(timeout=30))
    print(count_primes.map([10, 1000, 100_000]).results(timeout=30))
