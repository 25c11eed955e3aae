"""Asking the page's server for things, as a program does."""

import contextlib
import http.client
import time
import urllib.parse

from prometheus_client.parser import text_string_to_metric_families

PATIENCE_SECONDS = 120


def fetch(link, path, *, bearer=None, method="GET", headers=(), tls=None):
    """Return the response with its `.text`. No redirect is followed and no proxy is asked."""
    place = urllib.parse.urlsplit(link).netloc
    headers = dict(headers) | ({"Authorization": f"Bearer {bearer}"} if bearer else {})
    connection = (
        http.client.HTTPSConnection(place, context=tls)
        if tls
        else http.client.HTTPConnection(place)
    )
    with contextlib.closing(connection):
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def key_of(link):
    return link.partition("?key=")[2]


def scrape(link):
    """Return each sample's value by its name and its labels' values, as Prometheus reads them."""
    text = fetch(link, "/metrics", bearer=key_of(link)).text
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape_until(link, sample, value):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (samples := scrape(link)).get(sample) != value:
        assert time.monotonic() < deadline, samples
        time.sleep(0.05)
    return samples


def held_until(gate):
    """Return a function for `map` that passes its records on once the file `gate` exists."""

    def hold(record):
        while not gate.exists():
            time.sleep(0.02)
        return record

    return hold
