import asyncio
import signal


async def shout(reader, writer):
    writer.write((await reader.read()).upper())
    writer.close()


async def ask(connection):
    reader, writer = await connection
    writer.write(b"x" * 300_000)
    writer.write_eof()
    return (await reader.read()).count(b"X")


async def main():
    async with await asyncio.start_server(shout, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        calls = [ask(asyncio.open_connection("localhost", port)) for _ in range(20)]
        print(await asyncio.gather(*calls))
    async with await asyncio.start_unix_server(shout, "socket"):
        print(await ask(asyncio.open_unix_connection("socket")))

    signalled = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, signalled.set)
    child = await asyncio.create_subprocess_shell("kill -USR1 $PPID; cat", stdin=-1, stdout=-1)
    print(await child.communicate(b"piped"), await signalled.wait())


asyncio.run(main())
