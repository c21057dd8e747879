"""A fake OpenAI-compatible chat endpoint that remembers what it was sent."""

import contextlib
import json

from aiohttp import web


class Chat:
    def __init__(self):
        self.requests = []
        self.keys = []
        self.content = '{"memories": []}'
        self.status = 200
        self.json_mode_status = 200

    def offers(self, *memories):
        self.content = json.dumps({"memories": memories})

    async def complete(self, request):
        self.requests.append(await request.json())
        self.keys.append(request.headers.get("Authorization"))
        if self.json_mode_status != 200 and "response_format" in self.requests[-1]:
            return web.Response(status=self.json_mode_status)
        message = {"role": "assistant", "content": self.content}
        return web.json_response(
            {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]},
            status=self.status,
            headers={"Location": request.path},
        )


@contextlib.asynccontextmanager
async def chat_endpoint():
    chat = Chat()
    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat.complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    chat.settings = {"endpoint": f"http://127.0.0.1:{runner.addresses[0][1]}/v1", "model": "small"}
    try:
        yield chat
    finally:
        await runner.cleanup()
