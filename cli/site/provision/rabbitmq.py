"""Accounts and queues in RabbitMQ, through its management API. A cluster spreads them itself."""

import asyncio
import base64
import json
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from ....shared.brokers.urls import BrokerUrl, tls_context
from ...pool.accounts import Account, queues_of, rabbitmq_definitions, uses_rabbitmq
from ...pool.home import PoolError

_TIMEOUT_SECONDS = 120


class RabbitAccounts:
    def __init__(self, url: str, apis: Sequence[str], authority: str) -> None:
        """`url` gives the administrator and the virtual host. Any one of `apis` will do."""
        self._url = BrokerUrl.parse(url)
        self._apis = apis
        self._authority = authority

    async def users(self) -> set[str]:
        return {user["name"] for user in await self._call("GET", "users")}

    async def change(self, remove: Sequence[Account], add: Sequence[Account]) -> list[str]:
        for account in filter(uses_rabbitmq, remove):
            await self._remove(account)
        if add := [account for account in add if uses_rabbitmq(account)]:
            replicated = len(self._url.servers) > 1 or len(await self._call("GET", "nodes")) > 1
            definitions = rabbitmq_definitions(add, self._url.path, replicated)
            await self._call("POST", "definitions", body=definitions)
        return []

    async def _remove(self, account: Account) -> None:
        vhost = self._url.path
        await self._call("DELETE", "users", account.user)  # which closes its connections
        everything = dict.fromkeys(("configure", "write", "read"), ".*")
        await self._call("PUT", "vhosts", vhost, body={})
        await self._call("PUT", "permissions", vhost, self._url.user, body=everything)
        for feed in queues_of(account):
            await self._call("DELETE", "queues", vhost, feed.queue)

    async def _call(self, method: str, *parts: str, body: object = None) -> Any:
        path = "/api/" + "/".join(quote(part, safe="") for part in parts)
        failures = []
        for api in self._apis:
            try:
                status, answer = await asyncio.to_thread(self._request, api, method, path, body)
                if status < HTTPStatus.MULTIPLE_CHOICES:
                    return json.loads(answer or "null")
            except (OSError, HTTPException, ValueError) as error:
                failures.append(f"RabbitMQ's management API at {api}: {error}")
                continue
            if (method, status) == ("DELETE", HTTPStatus.NOT_FOUND):
                return None
            if status == HTTPStatus.UNAUTHORIZED:
                answer = f"{self._url.user} has another password, or lacks the administrator tag"
            failures.append(f"RabbitMQ's management API at {api}: {status} {answer[:300]}")
        raise PoolError("\n".join(failures))

    def _request(self, api: str, method: str, path: str, body: object) -> tuple[int, str]:
        url = urlsplit(api)
        connection = (
            HTTPSConnection(
                url.netloc, timeout=_TIMEOUT_SECONDS, context=tls_context(self._authority)
            )
            if url.scheme == "https"
            else HTTPConnection(url.netloc, timeout=_TIMEOUT_SECONDS)
        )
        login = base64.b64encode(f"{self._url.user}:{self._url.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        text = None if body is None else json.dumps(body)
        try:
            connection.request(method, url.path.rstrip("/") + path, text, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        finally:
            connection.close()
